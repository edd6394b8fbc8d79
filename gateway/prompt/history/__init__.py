"""Fits a request's messages to a template: attachments, masked markers and repairs."""
