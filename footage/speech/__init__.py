"""Read the transcript of a video, from its subtitles or by speech recognition."""
