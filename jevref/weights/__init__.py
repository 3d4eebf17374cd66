"""Reading weights. A checkpoint's code is never run, and no missing or unused tensor is let by."""
