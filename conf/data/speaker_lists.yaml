# Training_List.txt and Test_List1.txt, Test_List2.txt and so on, with lines of `path label`.
name: speaker_lists
