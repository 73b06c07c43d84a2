"""What MONAI's trainers and handlers lack."""
