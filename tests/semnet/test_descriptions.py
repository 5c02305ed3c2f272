import torch

from semnet import Trainer
from semnet.descriptions import describe_descriptors
from tests.support.stories import create_story_task


def test_a_descriptor_is_summarized_by_videos_and_words_of_its_class():
    task = create_story_task("slm", epochs=8)
    texts = [["forest film", "city film"][text_id] for text_id in task.text_ids]
    frames = task.examples.all_frames
    summaries = describe_descriptors(Trainer(task).fit(), frames, texts, frame_count=3, word_count=2)

    assert abs(sum(summary.weight_fraction for summary in summaries) - 1) < 1e-6
    most_used = sorted(summaries, key=lambda summary: -summary.weight_fraction)[:4]
    assert {word for summary in most_used for word in summary.words} == {"forest", "city"}
    video_indices = torch.repeat_interleave(frames.lengths)
    assert all(video_indices[frame] == video for summary in summaries for video, frame in summary.frames)
    matches = [summary.words[0] in texts[video] for summary in most_used for video, _ in summary.frames]
    assert sum(matches) >= 9 and len(matches) == 12
