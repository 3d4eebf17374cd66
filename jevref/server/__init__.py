"""An HTTP server on TypeSafe's System One protocol. docs/serving.md describes it."""
