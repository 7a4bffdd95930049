"""Audio front ends, as small TFLite graphs that outside runtimes can run too."""
