"""Put on the PYTHONPATH of commands, so it holds nothing but `sitecustomize`."""
