"""Reads the benchmark's results, and makes the tables and figures of its reports."""
