"""The status page: static files, and the JSON that they ask for."""
