"""Images: finding them in a request, decoding them within limits, and placing them in a row."""
