package org.apache.hadoop.io.compress;

/** Hides Hadoop's class of this name, which needs a native library that no jar has. */
public class ZStandardCodec extends io.airlift.compress.zstd.ZstdCodec {}
