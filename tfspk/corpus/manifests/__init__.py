"""Files that list utterances: delimited tables, and NeMo's and Lhotse's JSON lines."""
