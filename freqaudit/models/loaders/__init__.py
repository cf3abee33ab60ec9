"""Loads each kind of model: from the Hub, a folder or memory."""
