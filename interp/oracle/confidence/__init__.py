"""An oracle's replies, and the methods that give them a confidence."""
