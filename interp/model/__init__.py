"""The engine: all knowledge of transformers lives here.

`spec`, `headset` and `sites` import no torch, so that results can use them.
"""
