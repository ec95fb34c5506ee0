package com.hadoop.compression.lzo;

/** The name by which a SequenceFile asks for LZO, which is no part of Hadoop. */
public class LzoCodec extends io.airlift.compress.lzo.LzoCodec {}
