"""The training methods, one in each module, behind the one Trainer interface."""
