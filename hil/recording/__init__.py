"""Run logs: the recorder process, the MCAP format and the reader."""
