"""Recognise human actions in video and skeletons."""
