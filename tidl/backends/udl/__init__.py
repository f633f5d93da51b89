"""User-defined layers: their interface, their life in a workspace, and edits that add them."""
