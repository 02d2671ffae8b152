"""Tables, queries, the job lifecycle and artifacts. Functions take a session; callers own the transaction."""
