"""The LightningModules that train the networks."""
