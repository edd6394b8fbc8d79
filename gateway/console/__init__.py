"""The web page, and the routes that only it uses. Its scripts are in `static`."""
