"""Questions with a known answer and passage, as users' files hold them."""
