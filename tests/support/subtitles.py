"""Subtitle files for tests."""


def format_srt(*cues):
    """Return the SRT text of `cues`, each (start_seconds, end_seconds, text)."""
    return "".join(
        f"{number}\n{_format_timestamp(start)} --> {_format_timestamp(end)}\n{text}\n\n"
        for number, (start, end, text) in enumerate(cues, 1)
    )


def _format_timestamp(seconds):
    return f"{seconds // 3600:02.0f}:{seconds // 60 % 60:02.0f}:{seconds % 60:06.3f}".replace(".", ",")
