"""Text to token ids, words and morphemes, with offsets into the text as the user wrote it."""
