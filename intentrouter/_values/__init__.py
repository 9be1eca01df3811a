"""The records that everything else passes around. They import nothing from other layers."""
