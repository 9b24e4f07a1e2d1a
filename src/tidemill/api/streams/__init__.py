"""The change stream, subscriptions, and the requests that handlers in other processes are made of."""
