"""Variables of which each replica holds a part, and how they are read, saved and loaded whole.

An optimizer's slots are here. The other kind, the tables of embedding/, builds on this.
"""
