"""The cardiac networks: the shared encoder, the autoencoder, MoViD and the segmenters."""
