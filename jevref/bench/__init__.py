"""Measuring a model: latency, throughput, load time and peak memory."""
