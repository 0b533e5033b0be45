"""Front ends, which turn frames of PCM into the rows of features that a network takes.

`settings` says which front end is meant, and imports no NumPy. `graph` builds it out of TFLite
Micro's Signal operators, and `host` runs those same operators on many clips at once.
"""
