"""What each kind of run does, from its checks to one problem's solving. No Ray and no printing."""
