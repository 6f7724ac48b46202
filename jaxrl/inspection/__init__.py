"""What an accelerator's compiler makes of a run, found out without the accelerator."""
