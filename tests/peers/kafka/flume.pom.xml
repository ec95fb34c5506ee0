<?xml version="1.0" encoding="UTF-8"?>
<!-- Only a list of the jars that a Flume agent needs for Kafka. Nothing is built from it. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <!-- Flume's parent pins every library to the version that its release ships. -->
  <parent>
    <groupId>org.apache.flume</groupId>
    <artifactId>flume-parent</artifactId>
    <version>1.11.0</version>
    <relativePath/>
  </parent>
  <groupId>penstock</groupId>
  <artifactId>flume-kafka-peer</artifactId>
  <packaging>pom</packaging>

  <dependencies>
    <dependency>
      <groupId>org.apache.flume.flume-ng-sources</groupId>
      <artifactId>flume-kafka-source</artifactId>
      <version>1.11.0</version>
    </dependency>
    <dependency>
      <groupId>org.apache.flume.flume-ng-sinks</groupId>
      <artifactId>flume-ng-kafka-sink</artifactId>
      <version>1.11.0</version>
    </dependency>
    <dependency>
      <groupId>org.apache.flume.flume-ng-channels</groupId>
      <artifactId>flume-kafka-channel</artifactId>
      <version>1.11.0</version>
    </dependency>
  </dependencies>
</project>
