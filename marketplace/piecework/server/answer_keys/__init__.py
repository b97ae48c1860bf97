"""Answer keys: storing cases, sending the operator's, and comparing rivals on a customer's."""
