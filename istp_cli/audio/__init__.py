"""Signal processing: augmentation, F0, MFCC, MCD, voice activity detection and forced alignment."""
