"""Steps that act on etcd's members and data."""
