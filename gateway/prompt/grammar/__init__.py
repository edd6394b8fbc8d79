"""The GBNF grammar of a turn's calls and answer, built on `gateway.schemas`."""
