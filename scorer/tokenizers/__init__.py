"""Text to token ids, with offsets into the text as the user wrote it."""
