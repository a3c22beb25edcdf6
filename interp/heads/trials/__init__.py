"""Facts hidden in long texts: making such trials, answering them and scoring the answers."""
