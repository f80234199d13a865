"""Readers and writers of RTTM, UEM, subtitles, transcripts and the HTML timeline."""
