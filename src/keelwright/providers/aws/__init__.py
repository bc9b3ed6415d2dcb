"""`provider: {type: aws}`: EC2 instances, through boto3."""
