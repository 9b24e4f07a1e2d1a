"""Changes for readers outside the server: streams, the subscriptions that keep their place, and handlers."""
