"""Tables of prompts: their rows as tokens, the metric on them, and means over them."""
