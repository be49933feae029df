"""Steps that train and run the S2U and T2U models."""
