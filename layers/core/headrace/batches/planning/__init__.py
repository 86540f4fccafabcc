"""The stages of the Split step, which sort a batch's whole input into shards. `batches/split.py` lists them."""
