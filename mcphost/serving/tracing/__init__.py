"""OpenTelemetry traces. Only `switch` and `trace` are imported while they are off."""
