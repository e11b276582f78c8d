"""An export whose model gives back the features that it gets."""


def export_echo(release, folder, columns, **keywords):
    import tensorflow as tf

    class Echo(tf.Module):
        def __call__(self, features, training):
            return dict(features)

    release.export(Echo(), folder, columns=columns, lists="padded", **keywords)
