"""The compiled engine. `compile.py` lists its passes in order."""
