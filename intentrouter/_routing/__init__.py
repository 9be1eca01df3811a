"""Many agents: who gets an envelope, in what order, on which thread and through which hooks."""
