"""What a plugin process can serve: each kind of plugin implements `runtime.adapter.Adapter` here."""
