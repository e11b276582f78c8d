from tfrecorder._cli import main

main()
