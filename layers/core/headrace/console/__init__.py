"""The web console: pages made from the API's own replies."""
