"""Steps that install and remove add-ons."""
